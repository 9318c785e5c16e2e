# A file of schema 1 as users have it. Every later version must read it alike.
schema: 1
waivers:
  - spec: watch.progress.*
    failure: progress .* was never answered
    reason: Our API servers do not ask for progress.
  - spec: learner.limit
    failure: |
      too many learner members
    reason: >
      Our fork allows
      only one learner.
