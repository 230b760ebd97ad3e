"""`seqrec export run.dir=RUN out=FOLDER`"""

import sys
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from seqrec_dist.cli import Verb
from seqrec_dist.errors import UserError
from seqrec_dist.launch.guest import process_state_kept

VERB = Verb(
    "export",
    "run.dir=RUN out=FOLDER",
    "Writes a run's encoder as ONNX, and item vectors whose inner product with its output ranks as the model does.",
    ("run.dir", "out", "trust_code"),
    meanings={"out": "The export's folder (path or URI). Required."},
    uses_run=True,
)
FORMAT_VERSION = 1


@process_state_kept()
def export(*arguments: Any, **sections: Any) -> str:
    """Writes a run's encoder as ONNX, and item vectors whose inner product with its output ranks as the model does.

    Takes the command's arguments, and sections as mappings. Returns the folder.
    """
    given, table = VERB.read(arguments, sections)
    # Imported here so that --help and a mistyped setting answer at once.
    from seqrec_dist.artifacts.saved_model import ITEMS, SavedModel
    from seqrec_dist.core.storage import Location
    from seqrec_dist.runs.finished import FinishedRun, describe_served, with_current

    run = FinishedRun.open(given, table)
    if run.settings.out is None:
        raise UserError("Say where the export goes, with out=FOLDER.")
    if not (find_spec("onnx") and find_spec("onnxscript")):
        raise UserError("export needs ONNX. In the project's folder, run: pip install '.[export]'")
    from seqrec_dist.serving.onnx_export import ENCODER, TABLE, VECTORS, write_export

    out = run.output(run.settings.out)
    index, present = out / "export.json", {child.name for child in out.children()}
    if out.is_file() or (present & {ENCODER, TABLE, VECTORS, ITEMS} and index.name not in present):
        raise UserError(f"{out} holds files that are not an export's. Choose an empty or new folder.")
    with TemporaryDirectory(prefix="seqrec-") as draft:

        def write_draft(saved: SavedModel) -> tuple[SavedModel, dict[str, Any]]:
            saved.catalog.file.copy_to(Location.parse(Path(draft, ITEMS)))
            return saved, write_export(saved, Path(draft))

        saved, facts = with_current(run.served_model, write_draft)
        index.write_json({"format_version": FORMAT_VERSION, "complete": False})
        for name in (ENCODER, TABLE, VECTORS, ITEMS):
            Location.parse(Path(draft, name)).copy_to(out / name)
    facts |= {"model": saved.model.name, "items": saved.items, "max_len": saved.model.max_len}
    facts |= {"exclude_seen": saved.origin.exclude_seen, "exclude_types": saved.origin.exclude_types}
    index.write_json({"format_version": FORMAT_VERSION, "complete": True, **facts})
    print(describe_served(run.folder.root, saved))
    print(f"Exported the encoder and {saved.items:,} vectors of width {facts['width']} to {out}")
    return str(out)


if __name__ == "__main__":
    VERB.run(export, sys.argv[1:])
