paths:
  .github/workflows/gate.yml:
    ignore:
      # The runner sets these (actions/runner, src/Runner.Worker/JobContext.cs), but actionlint 1.7.12 lacks them.
      - 'property "workflow_(ref|sha|repository)" is not defined in object type \{check_run_id'
