import pytest
import torch
import torch.nn.functional as F

from seqrec_dist.ops import kernels


def with_gradients(function, *inputs):
    output = function(*inputs)
    return output, *torch.autograd.grad(output, inputs, torch.cos(output.detach()))


@pytest.mark.parametrize("shape", [(3, 4, 5), (700, 50, 150), (700, 150, 50)])
def test_linear_and_its_gradients_equal_pytorchs(shape):
    torch.manual_seed(0)
    rows, inputs, outputs = shape
    x, weight, bias = (
        torch.randn(rows, inputs + 1)[:, 1:],
        torch.randn(outputs, inputs + 1)[:, 1:],
        torch.randn(outputs),
    )
    tensors = [(tensor / 4).requires_grad_() for tensor in (x, weight, bias)]
    got, expected = with_gradients(kernels.linear, *tensors), with_gradients(F.linear, *tensors)
    torch.testing.assert_close(got, expected, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(kernels.inner(x, weight), x @ weight.T, atol=1e-4, rtol=1e-4)


def test_elu_and_its_gradient_equal_pytorchs():
    x = torch.linspace(-120, 120, 4801, requires_grad=True)
    torch.testing.assert_close(with_gradients(kernels.elu, x), with_gradients(F.elu, x), atol=1e-6, rtol=0)
