"""The search, on real CPU tensors."""

import functools
import logging
import warnings
from collections import Counter, OrderedDict, defaultdict, deque
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from accel_widget.memory.advice import advice
from accel_widget.memory.holdings import holdings
from accel_widget.text.reply import as_text

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # torch warns if NumPy is missing.
    torch = pytest.importorskip("torch")


def block(size):
    return torch.zeros(size, dtype=torch.uint8)


def found(limit=100_000, **variables):
    shell = SimpleNamespace(
        user_ns=variables,
        user_ns_hidden={},
        history_manager=SimpleNamespace(output_hist={}),
        displayhook=None,
        InteractiveTB=None,
        last_execution_result=None,
    )
    return holdings(shell, [], limit)


def sizes(**variables):
    return {row.name.text: row.size for row in found(**variables).rows if row.name.origin == "variable"}


@pytest.fixture(autouse=True)
def no_earlier_failure(monkeypatch):
    for name in ("last_exc", "last_value", "last_traceback", "last_type"):
        monkeypatch.delattr(f"sys.{name}", raising=False)


@pytest.mark.slow
def test_weights_and_gradients_go_to_the_model_and_state_to_its_optimizer():
    model = torch.nn.Sequential(torch.nn.Linear(100, 100, bias=False))
    model.register_buffer("mean", block(7))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    model(torch.ones(100)).sum().backward()
    optimizer.step()
    trainer = SimpleNamespace(model=model, optimizer=optimizer, batches=[block(500)])
    rows = found(trainer=trainer, optimizer=optimizer, layer=model[0], model=model).rows
    assert [(r.name.text, r.name.what, r.device, r.size, {n.text for n in r.sharers}) for r in rows] == [
        ("model", "Sequential", "cpu", 80_007, {"trainer", "optimizer", "layer"}),
        ("optimizer", "SGD", "cpu", 40_000, {"trainer"}),
        ("trainer", "SimpleNamespace", "cpu", 500, set()),
    ]


def test_shared_storage_counts_once_and_a_small_view_holds_all_of_it():
    whole = block(1000)
    assert sizes(whole=whole, alias=whole, part=whole[:2], parts=list(whole.split(10))) == {"whole": 1000}
    assert sizes(part=whole[:2].detach()) == {"part": 1000}
    assert sizes(wide=block(1).expand(10**9)) == {"wide": 1}


def test_a_loss_holds_what_its_graph_saved_until_backward():
    weight = torch.ones(1000, requires_grad=True)
    loss = (weight * 2).exp().sum()
    if not hasattr(loss.grad_fn.next_functions[0][0]._raw_saved_result, "data"):
        pytest.skip("this torch does not show saved tensors")
    assert sizes(weight=weight, losses=[loss])["losses"] >= 4004
    loss.backward()
    assert sizes(weight=weight, losses=[loss]) == {"weight": 8000, "losses": 4}


def test_an_input_that_a_graph_has_saved_is_no_gain_until_backward():
    weight, batch = torch.ones(1000, requires_grad=True), torch.ones(1000)
    loss = (weight * batch).sum()

    def gain():
        rows = found(weight=weight, batch=batch, loss=loss).rows
        return next(row.unshared for row in rows if row.name.text == "batch")

    assert gain() == 0
    loss.backward()
    assert gain() == 4000


def test_a_scikit_learn_estimator_counts_as_a_model(imported):
    estimator = type("BaseEstimator", (), {})
    imported({"sklearn.base": SimpleNamespace(BaseEstimator=estimator)})
    fitted = estimator()
    fitted.coef_ = block(2**21)
    steps = as_text(advice(found(fitted=fitted, data=block(2**21)))).splitlines()
    assert [line for line in steps if line.startswith("del ")] == ["del data"]


def test_spent_graphs_are_read_once_however_many_hold_parts_of_them():
    cell, state, states = torch.nn.LSTMCell(2, 2), None, []
    for _ in range(500):
        state = cell(torch.ones(1, 2), state)
        states.append(state[0])
    state[0].sum().backward()
    result = found(cell=cell, states=states, first=states[0], last=state[1])
    assert result.complete
    (row,) = (row for row in result.rows if row.name.text == "cell")
    assert {name.text for name in row.sharers} == {"states", "first", "last"}


@pytest.mark.slow
@settings(max_examples=50, deadline=None)
@given(st.data())
def test_a_leaf_is_held_by_just_the_results_that_came_from_it(data):
    results = [(torch.ones(100 * 2**n, requires_grad=True).sum(), {400 * 2**n}) for n in range(4)]
    for _ in range(12):
        (a, from_a), (b, from_b) = (results[data.draw(st.integers(0, len(results) - 1))] for _ in "ab")
        results.append((a + b, from_a | from_b))
    chosen = {f"v{n}": results[n] for n in data.draw(st.sets(st.integers(0, 15), min_size=1, max_size=5))}
    rows = found(**{name: result for name, (result, _) in chosen.items()}).rows
    gains = {row.name.text: row.unshared for row in rows}
    for name, (_, leaves) in chosen.items():
        others = [sizes for other, (_, sizes) in chosen.items() if other != name]
        assert gains[name] == 4 + sum(leaves.difference(*others))


def test_a_copy_on_write_tensor_is_not_copied():
    original = block(1000)
    clone = original._lazy_clone()
    assert sum(sizes(original=original, clone=clone, storage=clone.untyped_storage()).values()) == 1000
    assert torch._C._is_cow_tensor(original)
    assert torch._C._is_cow_tensor(clone)


def test_saved_tensors_are_not_unpacked():
    unpacked = []
    with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, unpacked.append):
        loss = torch.ones(1000, requires_grad=True).exp().sum()
    assert sizes(loss=loss)["loss"] >= 4004
    assert unpacked == []


def test_every_kind_of_holder_is_searched():
    class Slotted:
        __slots__ = ("value",)

    def closure(value):
        return lambda: value

    def paused(value):
        yield value

    slotted, cycle = Slotted(), [block(2)]
    slotted.value = block(1)
    cycle.append(cycle)
    holders = [slotted, cycle, {block(3): 0}, OrderedDict(a=block(4)), deque([block(5)]), {block(6)}]
    holders += [closure(block(7)), functools.partial(print, block(8)), paused(block(9)), block(10).add]
    holders += [block(11).untyped_storage()]
    variables = {f"v{number}": holder for number, holder in enumerate(holders, 1)}
    assert sizes(**variables) == {name: int(name[1:]) for name in variables}


def test_sparse_tensors_count_their_parts_and_meta_tensors_nothing():
    coo = torch.eye(100).to_sparse()
    parts = sum(part.untyped_storage().nbytes() for part in (coo._indices(), coo._values()))
    assert sizes(coo=coo, meta=torch.empty(10**9, device="meta"), lazy=torch.nn.LazyLinear(3)) == {
        "coo": parts
    }


def test_none_of_the_users_code_runs():
    ran = []

    def trap(*arguments, **options):
        ran.append(arguments)
        raise RuntimeError("the user's code ran")

    special = ("getattr", "getattribute", "iter", "len", "bool", "eq", "hash", "repr")
    traps = {f"__{name}__": trap for name in special}
    Meta = type("Meta", (type,), {"__name__": property(trap), "__hash__": trap, "__eq__": trap})
    Hostile = Meta("Hostile", (), {**traps, "__class__": property(trap), "__dict__": property(trap)})
    Mapping = type("Mapping", (dict,), {**traps, "values": trap, "items": trap})
    overrides = {name: property(trap) for name in ("grad", "shape", "device", "is_leaf", "untyped_storage")}
    Subclass = type("Subclass", (torch.Tensor,), {**overrides, "__torch_function__": classmethod(trap)})
    hostile = Hostile()
    object.__setattr__(hostile, "value", block(1))
    variables = {"hostile": hostile, "mapping": Mapping(a=block(2)), "sub": block(3).as_subclass(Subclass)}

    class Mode(torch.overrides.TorchFunctionMode):
        __torch_function__ = trap

    with Mode():
        measured = sizes(**variables)
    assert (measured, len(ran)) == ({"hostile": 1, "mapping": 2, "sub": 3}, 0)


def test_a_wrapper_counts_as_what_it_wraps():
    class Quantized(torch.Tensor):
        @classmethod
        def __torch_dispatch__(cls, *arguments, **options):
            raise AssertionError("dispatched")

    wrapper = torch.Tensor._make_wrapper_subclass(Quantized, (1000,), dtype=torch.float32)
    wrapper.packed = block(500)
    assert sizes(wrapper=wrapper) == {"wrapper": 500}


def test_a_function_does_not_hold_its_modules_globals():
    namespace = {"big": block(100)}
    exec("def function(): pass\ndef steps(): yield\nrunning = steps()", namespace)
    assert sizes(function=namespace["function"], running=namespace["running"], module=torch) == {}


def test_a_logger_does_not_hold_what_its_handlers_reach():
    handler = type("Handler", (logging.NullHandler,), {})()
    handler.shell = [block(100)]
    assert sizes(trainer=SimpleNamespace(log=handler, batch=block(1))) == {"trainer": 1}


def test_the_search_is_bounded_and_a_huge_list_does_not_hide_a_model():
    trainer = SimpleNamespace(data=[[n] for n in range(200_000)], model=torch.nn.Linear(10, 10, bias=False))
    result = found(limit=20_000, numbers=[0.5] * 5_000_000, trainer=trainer)
    assert [(row.name.text, row.size) for row in result.rows] == [("trainer", 400)]
    assert not result.complete
    assert not found(limit=100, **{f"v{n}": [n] for n in range(200)}).complete
    assert found(trainer=trainer.model).complete


def test_depth_hides_nothing_and_what_is_too_deep_is_marked():
    def nested(depth):
        return functools.reduce(lambda inner, _: [inner], range(depth), block(1))

    result = found(limit=100_000, near=nested(64), far=nested(5000), bottomless=nested(50_000))
    assert [(row.name.text, row.size) for row in result.rows] == [("far", 1), ("near", 1)]
    assert [name.text for name in result.cut] == ["bottomless"]


def test_a_cut_marks_all_who_share_the_container_and_no_others():
    data = [block(1) for _ in range(5000)]
    sharers = {f"v{n}": [data] for n in range(40)}
    result = found(limit=10_000, whole=block(10_000), **sharers)
    assert {name.text for name in result.cut} == set(sharers)
    assert [(row.name.text, row.name.complete) for row in result.rows] == [("whole", True), ("v0", False)]


def test_a_long_container_of_the_users_own_class_keeps_its_attributes():
    class Slotted(list):
        __slots__ = ("empty", "value")

    slotted, counter = Slotted(range(1000)), Counter(range(1000))
    slotted.value, counter.value, counter[1000] = block(1), block(2), block(4)
    factory = defaultdict(block(8).clone, dict.fromkeys(range(1000)))
    assert sizes(slotted=slotted, counter=counter, factory=factory) == {
        "slotted": 1,
        "counter": 6,
        "factory": 8,
    }


def test_a_function_written_in_python_holds_what_it_saved_and_what_is_on_its_context():
    class Double(torch.autograd.Function):
        @staticmethod
        def forward(ctx, value):
            ctx.extra = block(1000)
            return value * 2

    assert sizes(result=Double.apply(torch.ones(1, requires_grad=True))) == {"result": 1008}


@pytest.mark.slow
@settings(max_examples=150)
@given(st.data())
def test_a_names_gain_is_what_python_frees_without_it(data):
    """On any web of lists, cycles included."""
    lists = [[] for _ in range(6)]
    things = [*lists, *(block(2**n) for n in range(6))]
    things += [tensor[:1] for tensor in things[6:9]]
    index = st.integers(0, len(things) - 1)
    for parent, child in data.draw(st.lists(st.tuples(st.integers(0, 5), index), max_size=14)):
        lists[parent].append(things[child])
    variables = {f"v{n}": things[i] for n, i in enumerate(data.draw(st.lists(index, min_size=1, max_size=4)))}

    def held(values):
        waiting, seen, total = list(values), set(), 0
        while waiting:
            if id(item := waiting.pop()) not in seen:
                seen.add(id(item))
                waiting += item if type(item) is list else []
                # Each storage's size is a bit of its own.
                total |= 0 if type(item) is list else item.untyped_storage().nbytes()
        return total

    del lists, things
    rows = found(**variables).rows
    assert sum(row.size for row in rows) == held(variables.values())
    gains = {row.name.text: row.unshared for row in rows}
    for name in variables:
        rest = [value for other, value in variables.items() if other != name]
        assert gains.get(name, 0) == held(variables.values()) - held(rest)


def test_a_tokenized_dataset_does_not_hide_a_deep_model():
    layer = torch.nn.TransformerEncoderLayer(16, 2, 16, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 4)
    data = [{"input_ids": list(range(512))} for _ in range(2000)]
    whole = sum(parameter.nbytes for parameter in model.parameters())
    for variables in ({"data": data, "model": model}, {"trainer": SimpleNamespace(data=data, model=model)}):
        assert [row.size for row in found(limit=50_000, **variables).rows] == [whole]
