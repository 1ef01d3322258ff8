import torch

from rayirl.c2m.clique import CliqueCritic


def test_the_cliques_closed_form_is_the_published_network():
    critic, points, labels = CliqueCritic(), torch.randn(12, 50), torch.arange(12) % 5 // 2
    adjacency = (labels[:, None] == labels).float()
    adjacency /= adjacency.sum(0).sqrt() * adjacency.sum(1, keepdim=True).sqrt()
    z = (
        adjacency
        @ (adjacency @ points @ critic.encoder[0].weight.T).relu()
        @ critic.encoder[2].weight.T
    )
    published = (z.T @ z / 12)[tuple(torch.triu_indices(16, 16))]
    torch.testing.assert_close(critic.embed(points, labels[None])[0], published.detach())
