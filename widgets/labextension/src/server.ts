import { URLExt } from '@jupyterlab/coreutils';
import { ServerConnection } from '@jupyterlab/services';

/** Call a route of mliv_widgets/server.py: a POST if there is a body, else a GET. */
export async function request<Reply>(
  settings: ServerConnection.ISettings,
  route: string,
  body?: object
): Promise<Reply> {
  const url = URLExt.join(settings.baseUrl, 'mliv-nb', route);
  const init = body ? { method: 'POST', body: JSON.stringify(body) } : {};
  const response = await ServerConnection.makeRequest(url, init, settings);
  if (!response.ok) {
    throw await ServerConnection.ResponseError.create(response);
  }
  return response.json();
}
