"""The GraphQL that we send. Only there can a thread be resolved, or a token learn which comments it wrote."""

_PAGE = """
query($owner: String!, $name: String!, $number: Int!, $cursor: String) {
  repository(owner: $owner, name: $name) {
    pullRequest(number: $number) {
      page: %s(first: 100, after: $cursor) { pageInfo { hasNextPage endCursor } nodes { %s } }
    }
  }
}"""
COMMENTS = _PAGE % ("comments", "id body viewerDidAuthor")
THREADS = _PAGE % (
    "reviewThreads",
    "id path isResolved isOutdated startLine line comments(first: 1) { nodes { id body viewerDidAuthor } }",
)

EDIT_COMMENT = """
mutation($id: ID!, $body: String!) {
  updateIssueComment(input: {id: $id, body: $body}) { clientMutationId }
}"""
EDIT_THREAD = """
mutation($id: ID!, $body: String!) {
  updatePullRequestReviewComment(input: {pullRequestReviewCommentId: $id, body: $body}) { clientMutationId }
}"""
RESOLVE = "mutation($id: ID!) { resolveReviewThread(input: {threadId: $id}) { clientMutationId } }"
REOPEN = "mutation($id: ID!) { unresolveReviewThread(input: {threadId: $id}) { clientMutationId } }"
