"""Why a migration is stuck: `collect` gathers evidence, and `rules` judge it."""
