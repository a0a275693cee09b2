import sys

from xtml_grammar.cli.main import main

sys.exit(main())
