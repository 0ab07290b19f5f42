# The shape of a build, with no compiler: a shell and two short programs for each of 40 files.
SOURCES := $(wildcard directory0/*.txt directory1/*.txt)

all: $(SOURCES:%.txt=/tmp/%.o)

/tmp/%.o: %.txt
	/bin/mkdir -p $(@D) && /bin/sed s/text/code/ $< >$@
