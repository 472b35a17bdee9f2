from tests.support.iam.deployments import template_of


def test_the_background_function_has_the_api_functions_role_and_settings():
    functions = template_of().resources("AWS::Lambda::Function")
    api, background = functions["ApiFunction"], functions["BackgroundFunction"]
    settings = dict(api["Environment"]["Variables"])
    del settings["STACKSTEP_BACKGROUND"], settings["AWS_MAX_ATTEMPTS"]
    assert settings.items() <= background["Environment"]["Variables"].items()
    assert background["Role"] == api["Role"]
