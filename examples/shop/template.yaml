heat_template_version: 2021-04-16

description: A server with a data volume, for the manual's recipes.

parameters:
  image: {type: string, default: Debian 12}

resources:
  web:
    type: OS::Nova::Server
    properties: {image: {get_param: image}, flavor: t3.micro}
  data:
    type: OS::Cinder::Volume
    properties: {size: 10}
  attachment:
    type: OS::Cinder::VolumeAttachment
    properties: {instance_uuid: {get_resource: web}, volume_id: {get_resource: data}}

outputs:
  server: {value: {get_resource: web}}
  volume: {value: {get_resource: data}}
