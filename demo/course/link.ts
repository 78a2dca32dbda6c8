/** The address of a page of the course, or of its contents. The build uses this too, so it imports nothing. */
export function linkToPage(page = ""): string {
  return page ? `#/course?${new URLSearchParams({ page })}` : "#/course";
}
