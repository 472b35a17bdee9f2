tosca_definitions_version: cloudify_dsl_1_5

description: An application that reads the addresses of a stack made from ../cluster.

imports:
  - cloudify/types/types.yaml

inputs:
  cluster:
    description: The name of that stack.
    default: cluster

node_templates:
  application:
    type: cloudify.nodes.Root
    interfaces:
      cloudify.interfaces.lifecycle:
        configure:
          implementation: |
            #!/bin/sh -e
            echo "Connecting to $database"
            ctx instance runtime-properties database "$database"
          inputs:
            database: {get_capability: [{get_input: cluster}, connection_string]}

outputs:
  database:
    value: {get_attribute: [application, database]}
  addresses:
    value: {get_capability: [{get_input: cluster}, addresses]}
