"""import-linter holds the order of the packages. This holds that of all modules."""

import inspect
from graphlib import TopologicalSorter

import grimp

from fl_aver import api


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions, and those for annotations alone, count too."""
    graph = grimp.build_graph("fl_aver", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) - {module} for module in graph.modules}
    assert "fl_aver.sweep" in imports["fl_aver.simulate"]
    TopologicalSorter(imports).prepare()


def test_each_public_function_describes_its_arguments_and_result():
    for function in filter(inspect.isfunction, (getattr(api, name) for name in api.__all__)):
        for word in ("Returns:", *(f"{name}:" for name in inspect.signature(function).parameters)):
            assert word in function.__doc__, (function.__name__, word)
