/** Places the ranks in space, and projects them for the mesh's picture. */
import { mat4, vec3 } from "wgpu-matrix";
import type { Ranks } from "./traffic.ts";

export type Point = [x: number, y: number, z: number];

export interface Angles {
  yaw: number;
  pitch: number;
}

/** The picture's size in CSS pixels, so that its labels are as large on a phone as anywhere. */
export type Frame = [width: number, height: number];

const SPACING = 2.1;
const FIELD_OF_VIEW = 0.25;

/** The pipeline runs left to right, tp top to bottom and dp front to back. cp repeats the tp column, after a gap. */
export function centresOf(ranks: Ranks): Point[] {
  const tensorRanks = 1 + Math.max(...ranks.map(({ place }) => place.tp));
  const raw = ranks.map(({ place: { tp, cp, dp, pp } }) => [
    1.9 * pp,
    -0.8 * (tp + cp * (tensorRanks + 0.3)),
    -1.9 * dp,
  ]);
  const far = raw[raw.length - 1];
  return raw.map((point) => point.map((value, axis) => SPACING * (value - far[axis] / 2)) as Point);
}

export interface Camera {
  /** To the picture's coordinates. z grows with the distance. */
  project(point: Point): Point;
  /** Above 0 if a face at `point` with this normal can be seen. */
  facing(point: Point, normal: Point): number;
}

/** It orbits the origin, at a distance from which all of `centres` fit at any angle. */
export function cameraFor(centres: readonly Point[], { yaw, pitch }: Angles, [width, height]: Frame): Camera {
  const reach = Math.max(...centres.map(([x, y, z]) => Math.hypot((x * height) / width, y, 0.75 * z)));
  const distance = (Math.max(reach, 1.2) + 0.85) / Math.tan(FIELD_OF_VIEW / 2);
  const eye = vec3.scale([Math.sin(yaw) * Math.cos(pitch), Math.sin(pitch), Math.cos(yaw) * Math.cos(pitch)], distance);
  const matrix = mat4.multiply(
    mat4.perspective(FIELD_OF_VIEW, width / height, 1, 2 * distance),
    mat4.lookAt(eye, [0, 0, 0], [0, 1, 0]),
  );
  return {
    project(point) {
      const [x, y, z] = vec3.transformMat4(point, matrix);
      return [((1 + x) * width) / 2, ((1 - y) * height) / 2, z];
    },
    facing: (point, normal) => vec3.dot(vec3.subtract(eye, point), normal),
  };
}

export interface Face {
  corners: Point[];
  /** 0 for the top and bottom, and more for the sides. */
  shade: number;
  middle: Point;
  /** How squarely it faces the camera. */
  facing: number;
}

/** The visible faces of a unit cube, projected. */
export function facesOf(centre: Point, camera: Camera): Face[] {
  return [0, 1, 2].flatMap((axis) =>
    [-0.5, 0.5].flatMap((side) => {
      const offset = (u: number, v: number): Point =>
        [0, 1, 2].map((other) => [side, u, v][(other - axis + 3) % 3]) as Point;
      const at = (u: number, v: number): Point => offset(u, v).map((value, other) => value + centre[other]) as Point;
      const facing = camera.facing(at(0, 0), offset(0, 0));
      if (facing <= 0) return [];
      const corners = [at(-0.5, -0.5), at(0.5, -0.5), at(0.5, 0.5), at(-0.5, 0.5)].map(camera.project);
      return [{ corners, facing, middle: camera.project(at(0, 0)), shade: [0.2, 0, 0.06][axis] }];
    }),
  );
}
