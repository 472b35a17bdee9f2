tosca_definitions_version: cloudify_dsl_1_5

description: >
  Ten database hosts, and a coordinator without a machine that gathers their addresses,
  holds back what needs them, and publishes them for other stacks.

imports:
  - cloudify/types/types.yaml

inputs:
  size:
    type: integer
    default: 10
    constraints: [in_range: [1, 1000]]

node_templates:
  # They stand in for machines, so that the example costs nothing. OS::Nova::Server launches real ones.
  database:
    type: cloudify.nodes.Compute
    instances: {deploy: {get_input: size}}
    properties: {install_agent: false}
    interfaces:
      cloudify.interfaces.lifecycle:
        create: scripts/take_address.py

  coordinator:
    type: stackstep.nodes.Coordinator
    properties:
      lists: {addresses: ip}
      maps: {address_by_host: ip}
    relationships:
      - {type: cloudify.relationships.connected_to, target: database}

  # It starts only when every address is known.
  replica_set:
    type: cloudify.nodes.Root
    relationships:
      - {type: cloudify.relationships.depends_on, target: coordinator}
    interfaces:
      cloudify.interfaces.lifecycle:
        start: &form
          implementation: scripts/form_replica_set.py
          inputs:
            members: {get_attribute: [coordinator, addresses]}
        update: *form # after a scale, when the addresses have changed

outputs:
  addresses:
    value: {get_attribute: [coordinator, addresses]}

capabilities:
  addresses:
    value: {get_attribute: [coordinator, addresses]}
  connection_string:
    value: {get_attribute: [replica_set, connection_string]}
