"""A package index in a folder, so that tests of dependencies need no network."""

import zipfile


def index_of(folder, modules):
    """`modules` maps (name, version) to source. Returns the variables that make uv use only this index."""
    (folder / "wheels").mkdir(exist_ok=True)
    for (name, version), source in modules.items():
        info = f"{name}-{version}.dist-info"
        with zipfile.ZipFile(folder / "wheels" / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
            wheel.writestr(f"{name}.py", source)
            wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            wheel.writestr(f"{info}/RECORD", "")
    return {"UV_FIND_LINKS": str(folder / "wheels"), "UV_OFFLINE": "1"}
