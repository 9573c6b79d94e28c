"""What holds this kernel's memory, and giving it back.

roots.py says where to look, search.py walks from there, and holdings.py counts each allocation once: under
a module first, then a tensor or array, an optimizer, another variable, a cached result, a traceback.

The search takes about ten seconds at most, and allocates under 50 MiB. That is enough for about 200,000
tensors in one list, a million records, or the graphs of 4,000 losses of a 12-layer GPT-2. It looks no deeper
into modules and imported classes than their own attributes, so a gain is an upper bound. It knows only torch
modules and scikit-learn estimators as models. Pages that were never written count in full.
"""
