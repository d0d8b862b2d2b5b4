"""What a campaign needs of whoever owns the ports and runs the engine."""

import abc
import types


class Manager(abc.ABC):
    """It is made with an ExitStack, and with code that each engine's process runs first.

    It then has a `lab`, a stand-in for `nova`, the guests' neighbour `far` and the
    namespace `outside`. The campaign gives it its `history`.
    """

    #: The engines that have a process of their own, by name.
    engines = types.MappingProxyType({})
    #: Groups of faults. Those of one group never overlap.
    faults = ()
    #: These need the rest of the cloud to be up, or take long, so none goes on top.
    faults_that_come_first = frozenset()
    #: These make an engine start afresh, which would hide a lost event.
    faults_that_hide_a_loss = frozenset()
    #: Seconds after a boot or a migration in which it may still send events about that.
    quiet_after = 0

    @abc.abstractmethod
    def boot(self, host):
        """Make a port that is bound to that host. Returns it, and its floating IP."""

    @abc.abstractmethod
    def server_of(self, port):
        """The server ID for the port's next attempt."""

    def prepare(self, attempt):
        """Returns whether the attempt can go on."""
        return True

    @abc.abstractmethod
    def request(self, attempt):
        """Ask OVN for the destination. Returns whether the attempt can go on."""

    def has_lost_request(self, attempt):
        """Whether a fault has taken that request away."""
        return False

    @abc.abstractmethod
    def end(self, attempt):
        """Finish it or roll it back, and note when."""

    @abc.abstractmethod
    def forget(self, attempt):
        """Called once SB no longer has it."""

    @abc.abstractmethod
    def repair(self, port, host):
        """Write the port's pin again, which a fault has lost."""

    @abc.abstractmethod
    def sender_of(self, request):
        """Who sent this request to Nova."""

    @abc.abstractmethod
    def back_up(self):
        """Save the database that one of its faults restores."""

    @abc.abstractmethod
    def complete_history(self):
        """Add what only the manager can tell."""

    @abc.abstractmethod
    def logs(self):
        """What its engines have logged."""
