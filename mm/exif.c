/* Finding the orientation in EXIF data: a TIFF header, and a directory of tagged entries. */
#include <string.h>

#include "mm/codecs.h"

enum {
    HEADER_BYTES = 8,
    ENTRY_BYTES = 12,
    ENTRY_VALUE_OFFSET = 8,
    ORIENTATION_TAG = 0x112,
    TYPE_LONG = 4,
    LAST_ORIENTATION = 8,
};

/* `tiff` starts with "II" or "MM", which gives the order of its bytes. */
static size_t read_number(const uint8_t *tiff, size_t at, int size)
{
    size_t number = 0;
    for (int i = 0; i < size; i++)
        number = number << 8 | tiff[at + (size_t)(tiff[0] == 'M' ? i : size - 1 - i)];
    return number;
}

int exif_orientation(const uint8_t *bytes, size_t length)
{
    static const char label[] = "Exif\0";
    if (length >= sizeof label && memcmp(bytes, label, sizeof label) == 0) {
        bytes += sizeof label;
        length -= sizeof label;
    }
    if (length < HEADER_BYTES || (memcmp(bytes, "II", 2) != 0 && memcmp(bytes, "MM", 2) != 0))
        return 1;
    size_t at = read_number(bytes, 4, 4);
    size_t count = at <= length - 2 ? read_number(bytes, at, 2) : 0;
    for (at += 2; count > 0 && at + ENTRY_BYTES <= length; at += ENTRY_BYTES, count--) {
        if (read_number(bytes, at, 2) != ORIENTATION_TAG)
            continue;
        size_t orientation =
            read_number(bytes, at + ENTRY_VALUE_OFFSET, read_number(bytes, at + 2, 2) == TYPE_LONG ? 4 : 2);
        return orientation >= 1 && orientation <= LAST_ORIENTATION ? (int)orientation : 1;
    }
    return 1;
}
