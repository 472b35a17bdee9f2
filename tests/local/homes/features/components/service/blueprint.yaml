tosca_definitions_version: cloudify_dsl_1_5
description: One service. The blueprint in the folder above installs it twice.

imports: [cloudify/types/types.yaml]

inputs:
  name: {type: string}
  port: {type: integer}
  upstream: {default: none}

node_templates:
  process:
    type: cloudify.nodes.Root
    interfaces:
      cloudify.interfaces.lifecycle:
        create: &listen
          implementation: |
            #!/bin/sh -e
            [ "$port" -lt 65536 ] || ctx abort-operation "There is no port $port"
            ctx instance runtime-properties url "http://$name:$port"
          inputs: {name: {get_input: name}, port: {get_input: port}, upstream: {get_input: upstream}}
        update: *listen

capabilities:
  url: {value: {get_attribute: [process, url]}}
