# `make install` and `make uninstall`, which take PREFIX and DESTDIR; `make deb`; and `make dist`, a tarball of
# an installation. The layout under PREFIX is fixed, since the program finds its plug-ins by it.

PREFIX ?= /usr/local
STRIP ?= strip --strip-unneeded
VERSION := $(shell sed -n 's/.*define STK_VERSION "\(.*\)"/\1/p' engine/stoker.h)
# It does not follow the version, since a program linked to one release runs with every later one.
SONAME := libstoker.so.0
DIST_NAME := stoker-$(VERSION)-linux-$(shell uname -m)
TARGET = $(DESTDIR)$(PREFIX)
MANUAL_FILES := README.md LICENSE $(wildcard docs/*)

# Each is SOURCE:DESTINATION.
INSTALLED_CODE := $(BUILD)/stoker:bin/stoker $(BUILD)/libstoker.so:lib/libstoker.so.$(VERSION)
INSTALLED_PLUGIN := $(BUILD)/libstoker-cuda.so:lib/stoker/libstoker-cuda.so
INSTALLED_MPI := $(BUILD)/libstoker-mpi.so:lib/stoker/libstoker-mpi.so
INSTALLED_DATA := $(BUILD)/include/stoker.h:include/stoker.h $(BUILD)/stoker.pc:lib/pkgconfig/stoker.pc \
                  $(BUILD)/stoker.1:share/man/man1/stoker.1 \
                  mk/install/stoker.bash:share/bash-completion/completions/stoker \
                  mk/install/stoker.zsh:share/zsh/site-functions/_stoker \
                  mk/install/stoker.fish:share/fish/vendor_completions.d/stoker.fish \
                  $(foreach file,$(MANUAL_FILES),$(file):share/doc/stoker/$(file))
# The loader's cache matters only for a real installation, and only root can write it.
REFRESH_LOADER = if [ -z "$(DESTDIR)" ] && [ "$$(id -u)" = 0 ]; then ldconfig; fi

.PHONY: install installable uninstall deb dist

$(BUILD)/libstoker.so: $(call objects,$(LIBRARY_SOURCES)) $(BUILD)/obj/embedded_files.o
	@echo "ld $@"
	@$(LINK) -shared -Wl,-soname,$(SONAME) -Wl,--no-undefined -Wl,-z,nodelete $^ $(LIBS) -o $@

# One file, with the header that it includes in place.
$(BUILD)/include/stoker.h: engine/stoker.h base/status.h
	@mkdir -p $(@D)
	@sed -e '\|#include "base/status.h"|{r base/status.h' -e 'd;}' $< >$@

$(BUILD)/stoker.pc: mk/install/stoker.pc engine/stoker.h
	@mkdir -p $(@D)
	@sed 's/@VERSION@/$(VERSION)/' $< >$@

$(BUILD)/stoker.1: $(BUILD)/stoker
	@$< --manual >$@

installable: all $(addprefix $(BUILD)/,libstoker.so include/stoker.h stoker.pc stoker.1)
	@:

install: packages
	@$(MAKE) installable
	@set -e; for pair in $(INSTALLED_CODE) $(if $(filter 1,$(CUDA)),$(INSTALLED_PLUGIN)) \
	    $(if $(filter 1,$(MPI)),$(INSTALLED_MPI)); do \
	    install -D -m 755 "$${pair%:*}" "$(TARGET)/$${pair#*:}"; $(STRIP) "$(TARGET)/$${pair#*:}"; done
	@set -e; for pair in $(INSTALLED_DATA); do install -D -m 644 "$${pair%:*}" "$(TARGET)/$${pair#*:}"; done
	@ln -sf libstoker.so.$(VERSION) "$(TARGET)/lib/$(SONAME)"
	@ln -sf $(SONAME) "$(TARGET)/lib/libstoker.so"
	@$(REFRESH_LOADER)
	@echo "installed $(TARGET)/bin/stoker"

uninstall:
	@set -e; for pair in $(INSTALLED_CODE) $(INSTALLED_PLUGIN) $(INSTALLED_MPI) $(INSTALLED_DATA) \
	    :lib/$(SONAME) :lib/libstoker.so; do \
	    rm -f "$(TARGET)/$${pair#*:}"; done
	@for folder in lib/stoker share/doc/stoker/docs share/doc/stoker; do \
	    [ ! -d "$(TARGET)/$$folder" ] || rmdir --ignore-fail-on-non-empty "$(TARGET)/$$folder"; done
	@$(REFRESH_LOADER)

deb:
	@rm -rf $(BUILD)/deb
	@$(MAKE) install DESTDIR=$(BUILD)/deb PREFIX=/usr
	@sh mk/install/deb.sh $(BUILD)/deb $(VERSION) $(BUILD)

dist:
	@rm -rf $(BUILD)/dist
	@$(MAKE) install DESTDIR=$(BUILD)/dist PREFIX=/$(DIST_NAME)
	@tar -C $(BUILD)/dist --owner=0 --group=0 --sort=name -czf $(BUILD)/$(DIST_NAME).tar.gz $(DIST_NAME)
	@echo "wrote $(BUILD)/$(DIST_NAME).tar.gz"
