import torch


def captured(call):
    """A CUDA graph of the call, and the result that its replays overwrite."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = call()
    return graph, result
