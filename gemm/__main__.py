from gemm.cli import main

raise SystemExit(main())
