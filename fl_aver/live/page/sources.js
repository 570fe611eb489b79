// The three sources. Each gives a video element, a way to hear it, and a note on anything that it lacks.

import { element } from "./dom.js";
import { pictureFormat } from "./picture_format.js";

// The model was trained on sound that no filter had smoothed.
const RAW_SOUND = { echoCancellation: false, noiseSuppression: false, autoGainControl: false };
const PICTURE = { width: { ideal: 640 }, height: { ideal: 480 }, facingMode: "user" };

function explain(error, device) {
  switch (error.name) {
    case "NotAllowedError":
    case "SecurityError":
      return `Permission to use the ${device} was denied. Allow it beside the address bar, or in the system's privacy settings.`;
    case "NotFoundError":
    case "OverconstrainedError":
      return `No ${device} was found. Connect one, or use a file.`;
    case "NotReadableError":
    case "AbortError":
      return `The ${device} could not be started. Close other programs that use it.`;
    default:
      return `The ${device} could not be used (${error.message}).`;
  }
}

function streamed(stream, options) {
  const video = element("video", { srcObject: stream, muted: true, playsInline: true });
  // One device that is unplugged ends the whole source, so that no reading comes from a frozen picture.
  const ended = new Promise((resolve) => stream.getTracks().forEach((track) => (track.onended = resolve)));
  return {
    video,
    ended,
    identity: crypto.randomUUID(),
    hear: (context) => (stream.getAudioTracks().length ? context.createMediaStreamSource(stream) : null),
    close: () => stream.getTracks().forEach((track) => track.stop()),
    ...options,
  };
}

export async function camera() {
  const ask = (wanted) => navigator.mediaDevices.getUserMedia(wanted);
  const opened = (stream, note) => streamed(stream, {
    mirrored: true,
    side: 640,
    note,
    farewell: "The camera or the microphone was disconnected.",
    // A shutter, or another program, may hold the camera while its last picture stays on show.
    frozen: () => stream.getVideoTracks().some((track) => track.muted),
  });
  try {
    return opened(await ask({ video: PICTURE, audio: RAW_SOUND }));
  } catch {
    // Either device alone is still of use, and asking for each tells which one failed.
    const [seen, heard] = await Promise.allSettled([ask({ video: PICTURE }), ask({ audio: RAW_SOUND })]);
    const problems = [seen.reason && explain(seen.reason, "camera"), heard.reason && explain(heard.reason, "microphone")];
    const note = problems.filter(Boolean).join(" ");
    const tracks = [seen, heard].flatMap((result) => result.value?.getTracks() ?? []);
    if (!tracks.length) throw new Error(note);
    return opened(new MediaStream(tracks), note);
  }
}

export async function screen() {
  if (!navigator.mediaDevices.getDisplayMedia) throw new Error("This browser cannot share the screen.");
  const stream = await navigator.mediaDevices.getDisplayMedia({ video: true, audio: RAW_SOUND }).catch((error) => {
    const refused = "Screen sharing was cancelled or denied. The system's privacy settings may have to allow it.";
    throw new Error(error.name === "NotAllowedError" ? refused : explain(error, "screen"));
  });
  const silent = "The screen is shared without sound. To include it, share a browser tab and tick its audio option.";
  return streamed(stream, { note: stream.getAudioTracks().length ? "" : silent, farewell: "Screen sharing has ended." });
}

// The browser plays the file itself, so the file is never uploaded and may have any size.
export async function file(chosen) {
  // Keeping the pitch at another speed cuts the sound up. Without that it is only resampled, which can be undone.
  const video = element("video", { src: URL.createObjectURL(chosen), controls: true, playsInline: true, preservesPitch: false });
  const farewell = `This browser cannot play '${chosen.name}'. Try an MP4, WebM or WAV file; fl-aver predict reads other formats too.`;
  const close = () => {
    video.pause();
    URL.revokeObjectURL(video.src);
  };
  const ended = new Promise((resolve) => (video.onerror = resolve));
  await Promise.race([ended, new Promise((resolve) => (video.onloadeddata = resolve))]);
  const format = video.videoWidth ? null : await pictureFormat(chosen);
  const undecoded = format && `this browser cannot decode ${format}`;
  const note = format && `This browser cannot decode the ${format} picture of '${chosen.name}'. fl-aver predict reads it.`;
  if (video.error) {
    close();
    throw new Error(format ? `${farewell} Its picture is in ${format}.` : farewell);
  }
  const hear = (context) => {
    const node = context.createMediaElementSource(video);
    node.connect(context.destination);
    return node;
  };
  const identity = [chosen.name, chosen.size, chosen.lastModified].join();
  return { video, ended, hear, close, farewell, note, undecoded, identity, name: chosen.name, side: 640 };
}
