"""`torch.compile`, beside eager and Inductor: ``python -m benchmarks.torch_compile``.

It needs `transformers`, and `torchvision` for its second network. The three take turns in one
process, and a time is the best of five medians.
"""

import argparse
import copy
import functools
from typing import Any

import torch

from .timing import microseconds


def encoder() -> tuple[Any, list[Any]]:
    import transformers

    module = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    return module, [torch.randint(20000, shape) for shape in ((1, 16), (1, 128), (8, 50))]


def resnet18() -> tuple[Any, list[Any]]:
    import torchvision

    return torchvision.models.resnet18(), [torch.randn(n, 3, 224, 224) for n in (1, 4)]


@torch.no_grad()
def main() -> None:
    networks = {each.__name__: each for each in (encoder, resnet18)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=networks, default=list(networks))
    parser.add_argument("--threads", type=int, default=1)
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    for name in args.only:
        module, inputs = networks[name]()
        engines = {"eager": module.eval()}
        engines["plugin"] = torch.compile(module, backend="tvm_ext")
        engines["inductor"] = torch.compile(copy.deepcopy(module), options={"freezing": True})
        for x in inputs:
            results = {key: run(x)[0] for key, run in engines.items()}
            torch.testing.assert_close(results["plugin"], results["eager"], rtol=1e-3, atol=1e-3)
            rounds = [
                [microseconds(functools.partial(run, x), 5) for run in engines.values()]
                for _ in range(5)
            ]
            times = (f"{k} {min(us) / 1e3:.1f}" for k, *us in zip(engines, *rounds, strict=True))
            print(f"{name} {list(x.shape)}, ms: {', '.join(times)}", flush=True)


if __name__ == "__main__":
    main()
