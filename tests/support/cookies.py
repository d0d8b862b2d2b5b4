"""The cookies of the chassis agent's flows, as `ovs-ofctl` shows them."""

#: How each of them starts.
OURS = "cookie=0x6f766e6d"
COUNTERS = OURS + "00000001"
#: The flows that send the agent a guest's TCP segments.
SEGMENTS = OURS + "00000004"
FLOATING_IPS = OURS + "00000006"
