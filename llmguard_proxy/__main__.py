import sys

from llmguard_proxy.cli.main import main

sys.exit(main())
