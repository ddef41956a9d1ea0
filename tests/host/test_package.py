import tomllib

from support import ROOT


def test_every_file_of_the_library_is_in_the_wheel():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    shipped = set()
    for package in settings["packages"]:
        folder = ROOT / settings["package-dir"].get(package, package.replace(".", "/"))
        shipped |= {
            path for pattern in ["*.py", *settings["package-data"].get(package, [])] for path in folder.glob(pattern)
        }
    present = {path for top in ("gemm", "configs", "tuning") for path in (ROOT / top).rglob("*") if path.is_file()}
    assert {path.resolve() for path in present if "__pycache__" not in path.parts} == {
        path.resolve() for path in shipped
    }
