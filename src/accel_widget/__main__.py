from accel_widget.cli.main import main

raise SystemExit(main())
