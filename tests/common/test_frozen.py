"""The public result classes were released as frozen dataclasses, and must still pass for those."""

import copy
import dataclasses
import inspect
import pickle
from pathlib import Path

import msgspec
import pydantic
import pytest

from supervisor.exec import Daemon, ExecResult, JobOutput, Leftover, blocking

FIXTURES = Path(__file__).parents[1] / "fixtures"
LEFTOVER = Leftover(7, "sleep", False)


@pytest.fixture(scope="module")
def result():
    with blocking.open_supervisor() as runner:
        return dataclasses.replace(runner.exec(["echo", "hello"]), leftovers=(LEFTOVER,))


def test_the_functions_of_dataclasses_work(result):
    assert dataclasses.is_dataclass(result)
    assert [field.name for field in dataclasses.fields(Leftover)] == ["pid", "name", "forced"]
    assert dataclasses.astuple(LEFTOVER) == (7, "sleep", False)
    assert dataclasses.asdict(result)["leftovers"] == (
        {"pid": 7, "name": "sleep", "forced": False},
    )
    assert dataclasses.replace(result, stdout="").stdout == ""
    assert list(inspect.signature(Daemon).parameters) == ["pid", "name"]


def test_instances_are_equal_and_hash_alike_if_their_class_and_fields_are():
    same = {LEFTOVER, Leftover(7, forced=False, name="sleep"), Leftover(**vars(LEFTOVER))}
    assert same == {LEFTOVER}
    assert LEFTOVER not in (Leftover(7, "sleep", True), (7, "sleep", False), Daemon(7, "sleep"))
    assert repr(LEFTOVER) == "Leftover(pid=7, name='sleep', forced=False)"


def test_no_attribute_can_be_set_or_deleted(result):
    for change in (
        lambda: setattr(result, "ok", False),
        lambda: setattr(result, "other", 1),
        lambda: delattr(result, "ok"),
    ):
        with pytest.raises(dataclasses.FrozenInstanceError):
            change()
    assert result.ok


def test_a_default_is_filled_in_and_wrong_arguments_are_refused(result):
    fields = vars(result).copy()
    del fields["memory_unknown"]
    assert ExecResult(**fields) == ExecResult[str](**fields) == result
    with pytest.raises(TypeError, match="positional"):
        ExecResult(*vars(result).values())
    with pytest.raises(TypeError, match="'name'"):
        Daemon(7)
    with pytest.raises(TypeError, match="'nmae'"):
        Daemon(pid=7, nmae="sleep")


def test_it_can_be_copied_pickled_and_matched(result):
    assert copy.deepcopy(result) == pickle.loads(pickle.dumps(result)) == result
    assert LEFTOVER.__replace__(forced=True) == Leftover(7, "sleep", True)  # for `copy.replace`
    match JobOutput("text", 4, 0, True, False):
        case JobOutput(data, cursor):
            pass
    assert (data, cursor) == ("text", 4)


def test_what_an_earlier_release_has_pickled_still_loads():
    result, output = pickle.loads((FIXTURES / "results.pickle").read_bytes())
    assert (result.stdout, result.memory_unknown) == ("hello\n", False)
    assert (result.leftovers, result.daemons) == ((LEFTOVER,), (Daemon(8, "d"),))
    assert output == JobOutput("a\n", 2, 0, False, False)


@pytest.mark.parametrize("cls", [Daemon, ExecResult, JobOutput, Leftover])
def test_the_class_itself_lists_its_fields_which_is_how_orjson_knows_a_dataclass(cls):
    assert "__dataclass_fields__" in vars(cls)


def test_msgspec_and_pydantic_convert_it_both_ways(result):
    assert msgspec.json.decode(msgspec.json.encode(result), type=ExecResult[str]) == result
    adapter = pydantic.TypeAdapter(ExecResult[str])
    assert adapter.validate_json(adapter.dump_json(result)) == result


def test_a_user_can_extend_it_with_or_without_the_decorator():
    @dataclasses.dataclass(frozen=True)
    class Noted(Daemon):
        note: str = ""

    class Plain(Daemon):
        pass

    assert dataclasses.asdict(Noted(7, "sleep", "mine")) == {
        "pid": 7,
        "name": "sleep",
        "note": "mine",
    }
    plain = Plain(7, name="sleep")
    plain.note = "mine"
    assert dataclasses.asdict(plain) == {"pid": 7, "name": "sleep"}
