"""Playing many policies at once: in compiled loops where they match the env, else in Gymnasium."""
