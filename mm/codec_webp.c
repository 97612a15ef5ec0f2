/* Decoding WebP with libwebp, whose decoder of animations also takes still images. */
#include <webp/decode.h>
#include <webp/demux.h>

#include "mm/codecs.h"

bool decode_webp(const uint8_t *bytes, size_t length, image *out, int *orientation, stk_error *err)
{
    int width;
    int height;
    if (!WebPGetInfo(bytes, length, &width, &height))
        return FAIL(err, STK_INVALID, "a damaged WebP: its header cannot be read");
    if (!image_allocate(out, width, height, err))
        return false;
    WebPAnimDecoder *decoder = WebPAnimDecoderNew(&(WebPData){bytes, length}, NULL);
    WebPAnimInfo info;
    uint8_t *frame;
    int time_ms;
    bool ok = decoder && WebPAnimDecoderGetInfo(decoder, &info) && info.canvas_width == (uint32_t)width &&
              info.canvas_height == (uint32_t)height && WebPAnimDecoderGetNext(decoder, &frame, &time_ms);
    if (ok)
        pixels_lay_on_white(frame, (size_t)width * (size_t)height, out->pixels);
    WebPChunkIterator exif;
    if (ok && WebPDemuxGetChunk(WebPAnimDecoderGetDemuxer(decoder), "EXIF", 1, &exif)) {
        *orientation = exif_orientation(exif.chunk.bytes, exif.chunk.size);
        WebPDemuxReleaseChunkIterator(&exif);
    }
    WebPAnimDecoderDelete(decoder);
    return ok || FAIL(err, STK_INVALID, "a damaged WebP: its data is cut short or wrong");
}
