"""Data-parallel training that saves a checkpoint on SIGTERM, and resumes from it."""

import os
import signal
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

steps, checkpoint = int(sys.argv[1]), Path("checkpoint.pt")
told_to_stop = torch.zeros(1)
signal.signal(signal.SIGTERM, lambda *_: told_to_stop.fill_(1))

dist.init_process_group("gloo")
rank, size = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.001, momentum=0.9)
first = 0
if checkpoint.exists():
    saved = torch.load(checkpoint)
    model.load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])
    first = saved["step"]
print(f"rank {rank} of {size}, restart {os.environ['TALLYARD_RESTARTS']}, step {first}", flush=True)

for step in range(first, steps):
    anyone_told = told_to_stop.clone()
    dist.all_reduce(anyone_told)  # All must stop at the same step.
    if anyone_told:
        if rank == 0:
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step}
            torch.save(state, checkpoint)
            print(f"saved step {step}", flush=True)
        break
    inputs = torch.randn(32, 8, generator=torch.Generator().manual_seed(step * size + rank))
    loss = (model(inputs) - inputs.sum(1, keepdim=True)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step == first + 20:
        print("under way", flush=True)
    time.sleep(0.02)
else:
    print("weights", *(weight.hex() for weight in model.module.weight[0].tolist()), flush=True)
dist.destroy_process_group()
