# Both types are registered by the simulation, as a program that uses deltatap as a library would register its own.
name: simulation
source:
  type: topic
  partitions: 3
sinks:
  model:
    type: model
