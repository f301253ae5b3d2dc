import pytest

import causalarena
from causalarena import InputError

HEAD = "from causalarena import Estimate, Estimator\nfrom toys import Draws\n"
BODY = "    def estimate(self, data, context):\n        return Estimate('mean', 1.0)\n"
NAMED = "    name = 'mine'\n    estimands = ('mean',)\n"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1 / 0", "mine.py, line 3: ZeroDivisionError"),
        ("def (", "SyntaxError"),
        ("class A(Estimator):\n" + NAMED + BODY, "name the class of its data"),
        ("class A(Estimator[Draws]):\n" + NAMED, "define its method estimate"),
        ("class A(Estimator[Draws]):\n    name = 'mine'\n    estimands = ('mean')\n" + BODY, "as a tuple of names"),
        ("class A(Estimator[Draws]):\n" + NAMED + "    label: str = ''\n" + BODY, "give the parameter another name"),
        (("class A(Estimator[Draws]):\n" + NAMED + BODY + "class B(A):\n" + NAMED), "mine.A and mine.B"),
    ],
)
def test_a_faulty_plugin_file_is_explained(study, source, message):
    study.write("mine.py", HEAD + source)
    study.sweep("[mine]", plugins="[toys.py, mine.py]")
    with pytest.raises(InputError, match=message):
        study.run()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["sub/toys.py"], "both be imported as 'toys'"),
        (["statistics.py"], "has the name of another module"),
        (["numpy.py"], "has the name of another module"),
    ],
)
def test_a_file_whose_stem_is_taken_is_refused(study, files, message):
    study.write(files[0], "")
    study.sweep(plugins=["toys.py", *files])
    with pytest.raises(InputError, match=message):
        study.run()


def test_two_helpers_with_one_stem_are_refused(study):
    for folder in ("a", "b"):
        study.write(f"{folder}/helper.py", f"WHO = '{folder}'")
        study.write(f"{folder}/from_{folder}.py", "import helper")
    study.sweep(plugins="[toys.py, a/from_a.py, b/from_b.py]")
    with pytest.raises(InputError, match="both be imported as 'helper'"):
        study.run()


def test_a_broken_installed_plugin_is_reported_and_the_others_are_listed(study, monkeypatch, caplog):
    study.write("broken-1.dist-info/METADATA", "Name: broken\nVersion: 1\n")
    study.write("broken-1.dist-info/entry_points.txt", "[causalarena.estimators]\nbroken = no_such_module:A\n")
    monkeypatch.syspath_prepend(study.folder)
    listed = causalarena.list_plugins([study.folder / "toys.py"])
    assert {"surrogacy", "ppi", "quickstart", "mean"} <= set(listed.name)
    assert "cannot load the estimator 'broken'" in caplog.text


def test_a_built_in_gives_way_to_a_plugin_of_its_name_for_other_data(study):
    study.edit("toys.py", 'name = "mean"', 'name = "ols"')
    study.sweep("[ols]")
    assert study.run().leaderboard()[["estimator", "estimand"]].to_numpy().tolist() == [["ols", "mean"]]


def test_a_file_may_build_on_a_built_in_but_not_take_its_name(study):
    source = "from causalarena_estimators.before_after.ppi import PredictionPowered\nclass A(PredictionPowered):\n"
    study.sweep("[ppi, mine]", "[surrogacy: {learner: linear, n: 200, n_train: 300}]", plugins="[mine.py]")
    study.write("mine.py", source + "    name = 'mine'")
    assert study.run().leaderboard().bias.nunique() == 1
    study.edit("mine.py", "'mine'", "'ppi'")
    with pytest.raises(InputError, match="two estimators are named 'ppi'"):
        study.run()


def test_nested_and_aliased_parameters_are_checked_and_labelled(study):
    fields = "    tree: Tree = Tree()\n    penalty: float = Field(0, alias='lambda')\n"
    tree = "from pydantic import BaseModel, Field\nclass Tree(BaseModel):\n    depth: int = 1\n"
    study.write("mine.py", HEAD + tree + "class A(Estimator[Draws]):\n" + NAMED + fields + BODY)
    study.sweep("[mine: {lambda: [1, 2], label: Z}]", plugins="[toys.py, mine.py]")
    assert list(study.run().leaderboard().label) == ["Z(penalty=1.0)", "Z(penalty=2.0)"]
    for settings, message in (("dpeth: 5", r"unknown parameter 'tree\.dpeth'"), ("depth: x", r"tree\.depth is 'x'")):
        study.sweep(f"[mine: {{tree: {{{settings}}}}}]", plugins="[toys.py, mine.py]")
        with pytest.raises(InputError, match=message):
            study.run()
