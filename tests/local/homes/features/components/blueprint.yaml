tosca_definitions_version: cloudify_dsl_1_5
description: Two components, each a stack of its own. The second is given the first one's address.

imports: [cloudify/types/types.yaml]

inputs:
  database_port: {default: 5432}
  web_port: {default: 80}

node_templates:
  database:
    type: cloudify.nodes.ServiceComponent
    properties:
      resource_config:
        blueprint: {external_resource: true, id: service}
        deployment:
          id: {concat: [{get_sys: [deployment, id]}, -database]}
          inputs: {name: database, port: {get_input: database_port}}
  web:
    type: cloudify.nodes.ServiceComponent
    properties:
      resource_config:
        blueprint: {external_resource: true, id: service}
        deployment:
          id: {concat: [{get_sys: [deployment, id]}, -web]}
          inputs: {name: web, port: {get_input: web_port}, upstream: {get_attribute: [database, capabilities, url]}}
    relationships:
      - {type: cloudify.relationships.depends_on, target: database}

outputs:
  database: {value: {get_attribute: [database, capabilities, url]}}
  web: {value: {get_attribute: [web, capabilities, url]}}
