import sys

from neutron_ovn_migration.cli.main import main

sys.exit(main())
