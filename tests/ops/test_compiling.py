"""What a GPU's fast path needs, as far as a CPU can show it."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from seqrec_dist.distributed.group import CPU, Group
from seqrec_dist.launch.in_process import lone_group
from seqrec_dist.models.base import build_model
from seqrec_dist.objectives.objective import Objective
from seqrec_dist.ops.compiling import compile_step
from seqrec_dist.training.batches import Batches
from seqrec_dist.training.step import Learner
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
    compile_step(compiled, CPU, backend=lambda graph, _: graphs.append(graph) or graph.forward)
    steps, shapes = batches.steps_per_epoch, set()
    for batch in batches.between(0, steps):
        rows, (part,) = torch.randn(len(batch.route.touched), model.table_width, requires_grad=True), batch.parts
        results = [(loss := o(rows, part), torch.autograd.grad(loss, rows)) for o in (compiled, eager)]
        torch.testing.assert_close(*results, atol=1e-3, rtol=1e-4)
        shapes.add(part.packing.buckets)
    assert len(graphs) == len(shapes) < steps


class Waits(TorchDispatchMode):
    """Counts the operators for which the host would wait for a GPU."""

    count = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.count += bool({torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(operator.tags))
        return operator(*args, **(kwargs or {}))


@pytest.mark.parametrize("extra", ["loss.name=bce train.clip=1", "model.name=hstu train.precision=fp16"])
def test_a_step_reads_no_value_back(dataset, extra):
    settings = resolved(dataset.manifest, *TINY, "train.weight_decay=0.1", "train.average_epochs=1", *extra.split())
    batches = Batches(dataset, settings, Group())
    learner = Learner(settings, dataset.manifest.items, batches.steps_per_epoch, lone_group(CPU))
    learner.table.initialise(0)
    for step, batch in enumerate(batches.between(0, 2)):
        with Waits() as waits:
            loss = learner.step(batch, step)
        assert waits.count == 0
    with waits:
        float(loss)
    learner.engine.close()
    assert waits.count == 1
