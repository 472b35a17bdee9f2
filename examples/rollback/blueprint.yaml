tosca_definitions_version: cloudify_dsl_1_5

description: An install that gets stuck. The database comes up, the web server never starts, the cache is never created.

imports:
  - cloudify/types/types.yaml

node_templates:
  database:
    type: cloudify.nodes.Root
    interfaces:
      cloudify.interfaces.lifecycle: {start: scripts/work.sh, stop: scripts/work.sh}

  web:
    type: cloudify.nodes.Root
    relationships:
      - {type: cloudify.relationships.connected_to, target: database}
    interfaces:
      cloudify.interfaces.lifecycle: {start: scripts/break.sh, stop: scripts/break.sh}

  cache:
    type: cloudify.nodes.Root
    relationships:
      - {type: cloudify.relationships.connected_to, target: database}
    interfaces:
      cloudify.interfaces.lifecycle: {create: scripts/break.sh, delete: scripts/break.sh}
