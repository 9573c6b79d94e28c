"""Text and bytes, in Python's containers, in pandas and in Arrow."""

import datetime
import decimal
import re
import sys
import tracemalloc
from types import SimpleNamespace

import pytest

from accel_widget.memory.advice import advice
from accel_widget.memory.holdings import holdings, row_amount
from accel_widget.text.reply import as_text

from rig import MIB
from rig.frameworks import listed, steps

np = pytest.importorskip("numpy")


def found(**variables):
    shell = SimpleNamespace(
        user_ns=variables,
        user_ns_hidden={},
        history_manager=SimpleNamespace(output_hist={}),
        displayhook=None,
        InteractiveTB=None,
        last_execution_result=None,
    )
    return holdings(shell, [], with_failures=False)


def rows(**variables):
    result = found(**variables)
    assert result.complete
    return {row.name.text: row for row in result.rows}


def sizes(**variables):
    return {name: row.size for name, row in rows(**variables).items()}


def lines(count=200_000):
    return [f"{number:0250}" for number in range(count)]


def about(items):
    return pytest.approx(sum(map(sys.getsizeof, items)), rel=0.1)


@pytest.fixture
def pd():
    return pytest.importorskip("pandas")


@pytest.fixture
def pa():
    return pytest.importorskip("pyarrow")


@pytest.mark.parametrize(
    "make",
    [
        lines,
        lambda: ["語" * (number % 500) + str(number) for number in range(100_000)],
        lambda: [bytes(3000 + number) for number in range(10_000)],
        lambda: [bytearray(50_000) for _ in range(1000)],
    ],
    ids=["str", "wide str", "bytes", "bytearray"],
)
def test_small_values_are_estimated_and_come_before_a_small_array(make):
    data = make()
    by_name = rows(array=np.ones(MIB, np.uint8), data=data)
    assert list(by_name) == ["data", "array"]
    assert by_name["data"].size == about(data)
    assert row_amount(by_name["data"]).startswith("about ")


def test_a_subclass_of_str_counts():
    data = list(map(np.str_, lines()))
    assert sizes(data=data)["data"] == pytest.approx(sum(map(sys.getsizeof, data)), rel=0.3)


def test_text_is_found_in_keys_values_sets_and_records():
    text = lines()
    for holder in (dict.fromkeys(text), dict(enumerate(text)), set(text), [{"text": line} for line in text]):
        assert sizes(holder=holder) == {"holder": about(text)}


def test_large_values_are_exact_and_shared_with_the_arrays_that_borrow_them():
    raw, buffer = bytes(8 * MIB), bytearray(4 * MIB)
    views = [np.frombuffer(raw, np.uint8)[:1], np.frombuffer(buffer, np.uint8), memoryview(raw)]
    by_name = rows(chunks=[raw, raw, buffer], views=views, page="x" * MIB)
    assert {name: (row_amount(row), row.unshared // MIB) for name, row in by_name.items()} == {
        "chunks": ("12 MiB", 0),
        "page": ("1 MiB", 1),
    }


def test_shared_text_counts_once_and_goes_with_its_last_holder():
    text = lines(400_000)
    result = found(text=text, half=text[:200_000], repeated=text[:2000] * 500)
    assert result.complete
    assert [(row.name.text, row.size, row.unshared) for row in result.rows] == [
        ("text", about(text), about(text[200_000:]))
    ]
    assert steps(as_text(advice(result), indent_commands=True) + "\n")["del text"] * MIB == about(
        text[200_000:]
    )


def test_a_little_text_never_gets_a_row():
    assert sizes(**{f"v{number}": lines(100) for number in range(200)}) == {}


def test_the_search_of_much_text_stays_small():
    text = lines()
    tracemalloc.start()
    try:
        found(text=text, copy=text[:])
        assert tracemalloc.get_traced_memory()[1] < 4 * MIB
    finally:
        tracemalloc.stop()


def test_no_code_of_a_values_subclass_runs():
    ran = []
    traps = dict.fromkeys(("__sizeof__", "__len__", "__getattribute__", "__buffer__", "__hash__"), ran.append)
    given = {str: "x" * MIB, bytes: MIB, bytearray: MIB}
    data = [type("Trap", (kind,), traps)(argument) for kind, argument in given.items()]
    assert sizes(data=data)["data"] // MIB == 3
    assert not ran


@pytest.mark.parametrize("dtype", [object, "string[python]", "string[pyarrow]", None])
def test_a_frame_of_text_is_as_large_as_pandas_says(pd, dtype):
    if dtype == "string[pyarrow]":
        pytest.importorskip("pyarrow")
    frame = pd.DataFrame({"text": pd.Series(lines(), dtype=dtype)})
    by_name = rows(frame=frame, column=frame["text"], copy=frame.copy())
    assert sum(row.size for row in by_name.values()) == pytest.approx(
        frame.memory_usage(deep=True).sum(), rel=0.1
    )
    assert max(row.unshared for row in by_name.values()) < 2 * MIB


def test_a_column_of_decimals_or_dates_counts_them(pd):
    prices = pd.Series(list(map(decimal.Decimal, range(300_000))))
    days = pd.Series(list(map(datetime.date.fromordinal, range(1, 700_000))))
    for column in (prices, days):
        assert sizes(column=column)["column"] == pytest.approx(column.memory_usage(deep=True), rel=0.2)


def test_every_kind_of_arrow_holder_counts_its_buffers_once(pa):
    text = pa.array(lines(20_000))
    table = pa.table({"text": pa.chunked_array([text, text])})
    nested = pa.StructArray.from_arrays([text], ["inner"])
    coded = pa.DictionaryArray.from_arrays([0], text)
    holders = [text, table, table.slice(0, 1), table["text"], table.to_batches()[0], nested, coded]
    holders.append(text.buffers()[2])
    for holder in holders:
        assert sizes(holder=holder) == {"holder": pytest.approx(text.nbytes, rel=0.02)}
    assert sizes(holders=holders) == {"holders": pytest.approx(text.nbytes, rel=0.02)}
    numbers = np.ones(MIB)
    assert sizes(numbers=numbers, borrowed=pa.array(numbers)) == {"numbers": 8 * MIB}


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_an_arrow_file_that_is_mapped_is_not_memory(pa, tmp_path):
    table = pa.table({"text": lines(20_000)})
    with pa.ipc.new_stream(str(tmp_path / "text.arrow"), table.schema) as writer:
        writer.write_table(table, max_chunksize=10)
    with pa.memory_map(str(tmp_path / "text.arrow")) as file:
        (row,) = rows(dataset=pa.ipc.open_stream(file).read_all()).values()
    assert (row.size, row.mapped) == (0, pytest.approx(table.nbytes, rel=0.1))


OWN_TYPE = """
import pyarrow as pa
ran = []
class Own(pa.ExtensionType):
    def __init__(self):
        super().__init__(pa.int8(), "test.own")
    def __arrow_ext_serialize__(self):
        return b""
    @classmethod
    def __arrow_ext_deserialize__(cls, *given):
        ran.append(cls)
        return cls()
table = pa.table({"own": pa.ExtensionArray.from_storage(Own(), pa.array([1], pa.int8()))})
column, batch = table["own"], table.to_batches()[0]
ran.clear()
"""


@pytest.mark.slow
@pytest.mark.usefixtures("pa")
def test_arrow_tables_are_marked_as_unknown_where_reading_could_run_the_users_code(start_kernel):
    kernel = start_kernel()
    kernel.run(OWN_TYPE)
    marks = {name: (row["size"], row["complete"]) for name, row in listed(kernel).items()}
    assert marks == dict.fromkeys(("table", "column", "batch"), (None, False))
    assert kernel.value("ran") == []


@pytest.mark.slow
def test_what_cannot_be_counted_on_the_host_shows_as_one_figure(start_kernel):
    kernel = start_kernel()
    kernel.run("import array; hidden = array.array('b', [1]) * 2**30")
    kernel.run("pages = [b'1' * n for n in [9000] * 20_000]")
    shown = kernel.run("%accel vars").displays[0]["text/plain"]
    assert re.search(r"\npages +about 1\d\d MiB", shown)
    assert re.search(r"\nAnother 1\.\d GiB of this kernel's memory is not counted", shown)
