shared:
  - &create [create, wait: CREATE_COMPLETE]
  - &nothing {get_attr: [absent, anything]}
  - &merge {roles: merge, limits: merge}
  - &lists
    heat_template_version: wallaby
    parameters:
      roles: {type: comma_delimited_list, default: []}
      limits: {type: json, default: {}}
      spare: {type: number, default: 1}
    outputs:
      all: {value: [{get_param: roles}, {get_param: limits}, {get_param: spare}]}

cases:
  null-to-a-nested-template:
    files:
      every.yaml:
        heat_template_version: wallaby
        parameters:
          text: {type: string, default: usual}
          count: {type: number, default: 5}
          flag: {type: boolean, default: true}
          data: {type: json, default: {a: 1}}
          items: {type: comma_delimited_list, default: [x]}
        outputs:
          all: {value: [{get_param: text}, {get_param: count}, {get_param: flag}, {get_param: data}, {get_param: items}]}
    template:
      heat_template_version: wallaby
      resources:
        absent: {type: OS::Heat::None}
        late: {type: every.yaml, properties: {text: *nothing, count: *nothing, flag: *nothing, data: *nothing, items: *nothing}}
        written: {type: every.yaml, properties: {text: null, count: null, flag: null, data: null, items: null}}
        conditional: {type: every.yaml, properties: {text: {if: [false, a, null]}, count: {if: [false, 9]}}}
        left_out: {type: every.yaml}
        members:
          type: OS::Heat::ResourceGroup
          properties: {resource_def: {type: every.yaml, properties: {text: null, count: *nothing}}}
      outputs:
        late: {value: {get_attr: [late, all]}}
        written: {value: {get_attr: [written, all]}}
        conditional: {value: {get_attr: [conditional, all]}}
        left_out: {value: {get_attr: [left_out, all]}}
        members: {value: {get_attr: [members, all]}}
    steps: *create

  lists-to-a-nested-template:
    files:
      list.yaml:
        heat_template_version: wallaby
        parameters: {items: {type: comma_delimited_list}}
        outputs: {items: {value: {get_param: items}}}
    template:
      heat_template_version: wallaby
      resources:
        absent: {type: OS::Heat::None}
        hole: {type: list.yaml, properties: {items: [a, *nothing]}}
        only_hole: {type: list.yaml, properties: {items: [*nothing]}}
        written_hole: {type: list.yaml, properties: {items: [null, b]}}
        commas: {type: list.yaml, properties: {items: ["a,b", " c"]}}
        maps: {type: list.yaml, properties: {items: [{k: v}, {k: w}]}}
        text: {type: list.yaml, properties: {items: "a, b"}}
      outputs:
        hole: {value: {get_attr: [hole, items]}}
        only_hole: {value: {get_attr: [only_hole, items]}}
        written_hole: {value: {get_attr: [written_hole, items]}}
        commas: {value: {get_attr: [commas, items]}}
        maps: {value: {get_attr: [maps, items]}}
        text: {value: {get_attr: [text, items]}}
    steps: *create

  a-mapping-does-not-apply-inside-its-template:
    environment: {resource_registry: {"OS::Heat::TestResource": wrapper.yaml, "My::Thing": "OS::Heat::TestResource"}}
    files:
      wrapper.yaml:
        heat_template_version: wallaby
        parameters: {value: {type: string}}
        resources:
          direct: {type: OS::Heat::TestResource, properties: {value: {get_param: value}}}
          deeper: {type: deeper.yaml}
          many: {type: OS::Heat::ResourceGroup, properties: {resource_def: {type: My::Thing, properties: {value: member}}}}
        outputs:
          output: {value: [{get_attr: [direct, output]}, {get_attr: [deeper, output]}, {get_attr: [many, output]}]}
      deeper.yaml:
        heat_template_version: wallaby
        resources: {inner: {type: OS::Heat::TestResource, properties: {value: deeper}}}
        outputs: {output: {value: {get_attr: [inner, output]}}}
    template:
      heat_template_version: wallaby
      resources:
        plain: {type: OS::Heat::TestResource, properties: {value: one}}
        aliased: {type: My::Thing, properties: {value: two}}
      outputs:
        plain: {value: {get_attr: [plain, output]}}
        aliased: {value: {get_attr: [aliased, output]}}
    steps: *create

  files-that-are-not-used-yet-are-kept:
    resource_statuses: false # a group keeps its own status through an update, as docs/heat/differences.md says
    files:
      note.txt: kept
      member.yaml: {heat_template_version: wallaby, outputs: {said: {value: hello}}}
    template:
      heat_template_version: wallaby
      parameters: {size: {type: number, default: 0}}
      conditions: {has_members: {not: {equals: [{get_param: size}, 0]}}}
      resources:
        members: {type: OS::Heat::ResourceGroup, properties: {count: {get_param: size}, resource_def: {type: member.yaml}}}
      outputs:
        said: {value: {get_attr: [members, said]}}
        note: {value: {if: [has_members, {get_file: note.txt}, none]}}
    steps:
      - create
      - wait: CREATE_COMPLETE
      - update: {patch: true, parameters: {size: 2}}
      - wait: UPDATE_COMPLETE

  strategies-merge-within-one-request:
    template: *lists
    environment_files: [first.yaml, second.yaml]
    files:
      first.yaml: &first {parameter_merge_strategies: *merge, parameter_defaults: {roles: [web], limits: {a: 1}}}
      second.yaml: {parameter_merge_strategies: *merge, parameter_defaults: {roles: [db], limits: {a: null, b: 2}, spare: 7}}
    steps:
      - create
      - wait: CREATE_COMPLETE
      - update: {patch: true}
      - wait: UPDATE_COMPLETE
      - update: {patch: true, environment_files: [first.yaml], files: {first.yaml: *first}}
      - wait: UPDATE_COMPLETE
      - update: {patch: true, environment_files: [third.yaml], files: {third.yaml: {parameter_defaults: {roles: [cache]}}}}
      - wait: UPDATE_COMPLETE

  parameters-of-an-environment-are-kept-until-cleared:
    template: *lists
    environment_files: [values.yaml]
    files: {values.yaml: {parameters: {roles: [web], spare: 3}}}
    steps:
      - create
      - wait: CREATE_COMPLETE
      - update: {patch: true, clear_parameters: [roles]}
      - wait: UPDATE_COMPLETE
      - update: {patch: true}
      - wait: UPDATE_COMPLETE
      - update:
          patch: true
          template: {heat_template_version: wallaby, parameters: {other: {type: string, default: x}}}
      - wait: UPDATE_COMPLETE

  outputs-that-name-what-is-not-there:
    files:
      child.yaml:
        heat_template_version: wallaby
        outputs: {sound: {value: 1}, broken: {value: {get_param: nowhere}}}
    template:
      heat_template_version: wallaby
      resources:
        word: {type: OS::Heat::Value, properties: {value: here}}
        child: {type: child.yaml}
      outputs:
        sound: {value: [{get_attr: [word, value]}, {get_attr: [child, sound]}]}
        parameter: {value: {list_join: ["-", [a, {get_param: nowhere}]]}}
        resource: {value: {get_resource: nowhere}}
        nested_attribute: {value: {get_attr: [child, nowhere]}}
        nested_output: {value: {get_attr: [child, broken]}}
    steps: *create

  outputs-that-heat-refuses:
    template: {heat_template_version: wallaby, outputs: {gone: {value: {get_attr: [nowhere, value]}}}}
    steps:
      - refuse: {naming: nowhere}
      - refuse:
          naming: colour
          template:
            heat_template_version: wallaby
            resources: {word: {type: OS::Heat::RandomString}}
            outputs: {gone: {value: {get_attr: [word, colour]}}}

  removal-policies:
    resource_statuses: false
    files:
      member.yaml:
        heat_template_version: wallaby
        parameters: {index: {type: string}}
        outputs: {"OS::stack_id": {value: {list_join: ["-", [id, {get_param: index}]]}}}
    template:
      heat_template_version: wallaby
      parameters: {size: {type: number, default: 3}, drop: {type: comma_delimited_list, default: []}}
      resources:
        members:
          type: OS::Heat::ResourceGroup
          properties:
            count: {get_param: size}
            removal_policies: [{resource_list: {get_param: drop}}]
            resource_def: {type: member.yaml, properties: {index: "%index%"}}
      outputs:
        refs: {value: {get_attr: [members, refs_map]}}
        removed: {value: {get_attr: [members, removed_rsrc_list]}}
    steps:
      - create
      - wait: CREATE_COMPLETE
      - update: {parameters: {size: 2, drop: "id-0,stranger,9"}}
      - wait: UPDATE_COMPLETE
