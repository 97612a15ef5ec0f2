/* Telling one state of a model's folder from another without reading its weights. Any thread. */
#ifndef STOKER_ENGINE_WEIGHTS_STAMP_H
#define STOKER_ENGINE_WEIGHTS_STAMP_H

#include "base/digest.h"

/* Of the name, inode, size and times of each safetensors and JSON file. The time of the last change cannot be
 * set by hand, so a file that is rewritten or replaced gives another stamp. So does a copy. */
digest folder_stamp(const char *folder);
/* For after the files have been read: makes the stamp unique if they have changed since it was taken. */
void folder_stamp_confirm(digest *stamp, const char *folder);

#endif
