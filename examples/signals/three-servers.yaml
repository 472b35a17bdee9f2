heat_template_version: wallaby

description: Three servers boot and each signals one waiter, which holds the stack until all have.

parameters:
  image:
    type: string
    default: resolve:ssm:/aws/service/ami-amazon-linux-latest/al2023-ami-kernel-default-x86_64
  flavor:
    type: string
    default: t3.micro

resources:
  handle:
    type: OS::Heat::SwiftSignalHandle

  all_ready:
    type: OS::Heat::SwiftSignal
    properties:
      handle: {get_resource: handle}
      count: 3
      timeout: 600

  web:
    type: OS::Nova::Server
    properties: &server
      image: {get_param: image}
      flavor: {get_param: flavor}
      user_data:
        str_replace:
          template: {get_file: boot.sh}
          params: {SIGNAL: {get_attr: [handle, curl_cli]}, ROLE: web}

  app:
    type: OS::Nova::Server
    properties:
      <<: *server
      user_data:
        str_replace:
          template: {get_file: boot.sh}
          params: {SIGNAL: {get_attr: [handle, curl_cli]}, ROLE: app}

  db:
    type: OS::Nova::Server
    properties:
      <<: *server
      user_data:
        str_replace:
          template: {get_file: boot.sh}
          params: {SIGNAL: {get_attr: [handle, curl_cli]}, ROLE: db}

outputs:
  reports:
    description: What each server said, by its id.
    value: {get_attr: [all_ready, data]}
  addresses:
    value:
      list_join:
        - ", "
        - [{get_attr: [web, accessIPv4]}, {get_attr: [app, accessIPv4]}, {get_attr: [db, accessIPv4]}]
