"""CAMEO: MCMC over a policy's weights, to find a diverse set of policies that all succeed.

`search.Search` coordinates `worker.Worker`s, each of which runs a sampler from `chains`,
`archive_chains` or `flow_chains`. `selection.select` then turns the archive into a
`model.PolicySet`. Nothing here imports Ray. "The thesis" is that of S. Alami Chehboune (Institut
Polytechnique de Paris, 2024, HAL tel-04862322).
"""

from rayirl.cameo.compiled_step import CompiledStep

__all__ = ["CompiledStep"]
