"""`python -m causalshrink`."""

from causalshrink.cli import main

raise SystemExit(main())
