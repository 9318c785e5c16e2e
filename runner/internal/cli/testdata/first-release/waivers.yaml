schema: 1
waivers:
  - spec: data.*
    failure: 'panic: boom'
    reason: The subject is a stand-in.
