"""Whether the number that a chassis reports can be believed.

Chassis_Private.nb_cfg is only a number. After the counter has been restored to
a lower value, the same number can stand for two generations, one of them older
than the claim. So a value counts only if we saw the chassis change to it, at a
time when it could only mean the newer one.
"""


class Acknowledgement:
    """The generation that one chassis, or its agent, says that it has reached."""

    def __init__(self) -> None:
        #: None while no row is visible.
        self.value: int | None = None
        self.trusted = False
        # Generations of an abandoned count that the chassis may yet report.
        self._echoes = range(0)

    def see(self, value: int | None, generation: int) -> None:
        if value == self.value:
            return
        self.trusted = (
            self.value is not None
            and value is not None
            and value <= generation
            and value not in self._echoes
        )
        self.value = value

    def counter_fell(self, baseline: int) -> None:
        """Doubt the old count, from where the chassis stood up to `baseline`."""
        self.trusted = False
        if self.value is None:
            return
        # A value above the baseline is from a count older still: all of the
        # one just abandoned lies ahead of that chassis.
        start, stop = self.value if self.value <= baseline else 0, baseline + 1
        if self._echoes:
            start, stop = min(start, self._echoes.start), max(stop, self._echoes.stop)
        self._echoes = range(start, stop)

    def lose_sight(self) -> None:
        self.value = None
        self.trusted = False
