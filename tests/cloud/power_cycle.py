"""For `drain --then`: cut a compute's power, and start it again with its agent."""

import os
import sys

from tests.cloud.cloud import Cloud

cloud = Cloud(os.environ["CLOUD_DIR"])
node = cloud.nodes[sys.argv[1]]
with open(cloud.home / "power-cycles", "a") as log:
    print(node.name, *node.virsh("list", "--name").split(), file=log)
node.power_off()
cloud.start_host(node)
