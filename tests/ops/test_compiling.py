"""The compiled step, as far as a CPU can show it."""

import pytest
import torch

from seqrec_dist.distributed.group import CPU, Group
from seqrec_dist.models.model import build_model
from seqrec_dist.objectives.objective import Objective
from seqrec_dist.training.batches import Batches
from tests.support import TINY, prepared, resolved


@pytest.fixture(scope="module")
def dataset(small_log):
    return prepared(small_log)


@pytest.mark.parametrize("extra", ["loss.name=bce", "model.name=dt4sr", "model.name=hstu"])
def test_a_step_is_one_graph_for_each_of_few_shapes_and_equals_the_eager_one(dataset, extra):
    settings = resolved(dataset.manifest, *TINY, "model.layers=1", "train.compile=true", *extra.split())
    model, graphs, batches = build_model(settings.model), [], Batches(dataset, settings, Group())
    eager, compiled = (Objective(model, settings.loss, dataset.manifest.items, Group()) for _ in range(2))
    torch.compiler.reset()
    compiled.use_compiled_graphs(CPU, backend=lambda graph, _: graphs.append(graph) or graph.forward)
    steps, shapes = batches.steps_per_epoch, set()
    for batch in batches.between(0, steps):
        rows, (part,) = (
            torch.randn(len(batch.route.touched), model.table_width, requires_grad=True),
            batch.micro_batches,
        )
        results = [(loss := o(rows, part), torch.autograd.grad(loss, rows)) for o in (compiled, eager)]
        torch.testing.assert_close(*results, atol=1e-3, rtol=1e-4)
        shapes.add(part.packing.buckets)
    assert len(graphs) == len(shapes) < steps
