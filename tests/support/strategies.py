"""Hypothesis strategies that several tests use."""

from hypothesis import strategies as st

WORDS = [
    "grid",
    "choice",
    "uniform",
    "randint",
    "lr",
    "hidden",
    "flow_dqn",
    "env_steps",
    "cpus",
    "",
]
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(WORDS),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(WORDS), inner, max_size=2)
    ),
    max_leaves=6,
)
