"""Every public name is documented with an example that runs, and no module of ours is in a circle of imports."""

import doctest
import inspect
from importlib import import_module

import grimp
import pytest

import causalarena
from causalarena import exhibits, problems, testing

PUBLIC = {name: getattr(module, name) for module in (causalarena, problems) for name in module.__all__}
PUBLIC |= {each.__name__: each for each in (exhibits.Histogram, exhibits.Line, testing.assert_checks_pass)}
PUBLIC = {name: each for name, each in PUBLIC.items() if inspect.isclass(each) or inspect.isfunction(each)}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The examples read the results in results/example and results/example-search."""
    folder = tmp_path_factory.mktemp("examples")
    sweep = {"scenarios": [{"snaftm": {"n": 500}}], "estimators": ["cox"], "replicates": 5}
    causalarena.run(sweep, out=folder / "results" / "example", workers=0, tracking=False, report=False)
    sweep["scenarios"] = [{"snaftm": {"n": {"from": 300, "to": 600}}}]
    causalarena.search(
        sweep, budget=30, out=folder / "results" / "example-search", workers=0, tracking=False, report=False
    )
    return folder


@pytest.mark.parametrize("name", PUBLIC)
def test_its_docstring_names_its_parameters_and_its_example_runs(name, folder, monkeypatch):
    monkeypatch.chdir(folder)
    public = PUBLIC[name]
    assert ">>>" in public.__doc__
    # These two leave the options that all problems have to the docstring of `estimate`.
    text = public.__doc__ + causalarena.estimate.__doc__ * name.startswith("estimate_")
    for parameter in inspect.signature(public).parameters if inspect.isfunction(public) else ():
        assert parameter in text
    names = vars(import_module(public.__module__)) | {"causalarena": causalarena}
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
    for example in doctest.DocTestFinder().find(public, globs=names):
        runner.run(example)
    assert (runner.failures, runner.tries > 0) == (0, True)


def test_no_module_is_in_a_circle_of_imports():
    packages = [f"causalarena{part}" for part in ("", "_scenarios", "_estimators", "_dashboards")]
    graph = grimp.build_graph(*packages, cache_dir=None)
    for module in graph.modules:
        for imported in graph.find_modules_directly_imported_by(module):
            assert not graph.find_shortest_chain(imported, module)
