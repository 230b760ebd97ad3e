"""What a launcher can run."""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from seqrec_dist.core.imports import extend_search_path, search_path
from seqrec_dist.distributed.messages import Link

if TYPE_CHECKING:
    from seqrec_dist.distributed.group import Group


@dataclass(frozen=True)
class Task:
    """`function(job, group, link)`, given by its import path so that a driver need not import torch to launch it."""

    function: str
    job: Any
    # Where the driver looks for modules, among them a user's encoder and loss.
    folders: tuple[str, ...] = field(default_factory=search_path)

    def run(self, group: "Group", link: Link) -> Any:
        from seqrec_dist.ops.device import keep_freed_memory

        keep_freed_memory()
        extend_search_path(self.folders)
        function: Callable[..., Any] = pkgutil.resolve_name(self.function)
        return function(self.job, group, link)
