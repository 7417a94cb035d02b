"""Finds the communities of a random graph from a few labelled nodes, with the toy framework.

The program is valid PyTorch too: change its last import to `import torch`.
"""

from typing import Any

import numpy as np

import toytorch as torch

NODES, COMMUNITIES, FEATURES, HIDDEN, LABELLED = 400, 4, 8, 16, 120


class Graph:
    """Noisy features, and edges that mostly stay inside a community."""

    def __init__(self, dtype: Any) -> None:
        random = np.random.default_rng(0)
        community = np.arange(NODES) % COMMUNITIES
        features = random.normal(size=(NODES, FEATURES)) + np.eye(COMMUNITIES, FEATURES)[community]
        targets = random.integers(NODES, size=10 * NODES)
        hops = random.integers(NODES, size=targets.size)
        hops[random.random(hops.size) < 0.8] *= COMMUNITIES

        self.labels = torch.from_numpy(community)
        self.features = torch.tensor(features, dtype=dtype)
        self.sources = torch.from_numpy((targets + hops) % NODES)
        self.targets = torch.from_numpy(targets)
        self.degrees = torch.tensor(1 + np.bincount(targets, minlength=NODES), dtype=dtype)
        self.is_labelled = torch.zeros(NODES, dtype=torch.bool)
        self.is_labelled[list(range(LABELLED))] = True

    def average(self, x: torch.Tensor) -> torch.Tensor:
        """The mean over each node and its neighbours."""
        messages = x[self.sources]
        index = self.targets.unsqueeze(1).expand_as(messages)
        return x.clone().scatter_add_(0, index, messages) / self.degrees.unsqueeze(1)


class GraphNet(torch.nn.Module):
    def __init__(self, dtype: Any) -> None:
        super().__init__()
        self.first = torch.nn.Linear(FEATURES, HIDDEN, dtype=dtype)
        self.second = torch.nn.Linear(2 * HIDDEN, COMMUNITIES, dtype=dtype)

    def forward(self, graph: Graph) -> torch.Tensor:
        own = self.first(graph.features)
        own[own < 0] = 0
        both = torch.zeros(NODES, 2 * HIDDEN, dtype=own.dtype)
        both[:, :HIDDEN] = own
        both.index_copy_(1, torch.tensor(range(HIDDEN, 2 * HIDDEN)), graph.average(own).tanh())
        return graph.average(self.second(both)).log_softmax(1)


def train(model: GraphNet, graph: Graph, steps: int = 50) -> list[float]:
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    losses = []
    for _ in range(steps):
        optimizer.zero_grad()
        loss = -model(graph).gather(1, graph.labels.unsqueeze(1))[graph.is_labelled].mean()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def accuracy(model: GraphNet, graph: Graph) -> float:
    """On the nodes whose labels training did not see."""
    is_right = model(graph).argmax(1).eq(graph.labels)
    return float(is_right[~graph.is_labelled].to(torch.float64).mean().item())


if __name__ == "__main__":
    torch.manual_seed(0)
    graph, model = Graph(torch.float32), GraphNet(torch.float32)
    losses = train(model, graph)
    print(f"loss {losses[0]:.4f} -> {losses[-1]:.4f}, test accuracy {accuracy(model, graph):.2%}")
