# `sam build` runs this. Its own Python builder drops bytecode, and Lambda cannot cache any, since /opt is read-only.
LAYER := $(ARTIFACTS_DIR)/python

build-ScriptingLayer:
	python3.13 -m pip install --quiet --disable-pip-version-check --no-compile --requirement requirements.txt --target "$(LAYER)" \
		--only-binary :all: --platform manylinux2014_x86_64 --platform manylinux_2_28_x86_64
	cp -R stackstep_scripting "$(LAYER)"
	find "$(LAYER)" -name __pycache__ -prune -exec rm -r {} +
# An archive does not keep the exact times of files, so Python must not compare those.
	python3.13 -m compileall -q --invalidation-mode unchecked-hash -s "$(ARTIFACTS_DIR)" -p /opt "$(LAYER)"
